// Gives ids to text, bytes and integers, for `xl.Hash` and `xl.Vocabulary`. categories.pyi describes the interface.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <charconv>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "categories/fingerprint.h"

namespace nb = nanobind;

namespace {

template <typename T>
using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Below this, taking the GIL back from a busy thread costs more than the work.
constexpr size_t kMinValuesToReleaseGil = 2048, kMinBytesToReleaseGil = 64 << 10;

template <typename Offset>
struct Texts {
  Array<const uint8_t> data;
  Array<const Offset> offsets;

  size_t size() const { return offsets.size() ? offsets.size() - 1 : 0; }
  size_t bytes() const { return data.size(); }

  std::string_view operator[](size_t index) const {
    const Offset start = offsets.data()[index], stop = offsets.data()[index + 1];
    if (start < 0 || stop < start || size_t(stop) > data.size()) throw std::out_of_range("bad offsets");
    return {reinterpret_cast<const char*>(data.data()) + start, size_t(stop - start)};
  }
};

// Each integer as its decimal digits, which last until the next is asked for.
template <typename Integer>
struct Digits {
  Array<const Integer> numbers;
  char digits[24] = {};

  size_t size() const { return numbers.size(); }
  size_t bytes() const { return numbers.nbytes(); }

  std::string_view operator[](size_t index) {
    return {digits, size_t(std::to_chars(digits, digits + sizeof digits, numbers.data()[index]).ptr - digits)};
  }
};

struct Buckets {
  uint64_t count;

  int64_t id(std::string_view value) const { return int64_t(xloader::fingerprint64(value) % count); }
};

// An open-addressing table. A slot has part of its value's hash, so that few others are compared.
class Table {
 public:
  explicit Table(Texts<int64_t> values) {
    if (values.size() >= UINT32_MAX) throw std::length_error("too many values");
    nb::gil_scoped_release unlocked;
    size_t slots = 2;
    while (slots < 2 * values.size()) slots *= 2;
    slots_.resize(slots);
    ends_.reserve(values.size() + 1);
    for (size_t index = 0; index < values.size(); ++index) {
      const std::string_view value = values[index];
      const uint64_t hash = xloader::fingerprint64(value);
      ends_.push_back(text_.append(value).size());
      Slot& slot = slots_[find(value, hash)];
      if (slot.id && duplicate < 0) duplicate = int64_t(index);
      if (!slot.id) slot = {uint32_t(hash >> 32), uint32_t(index + 1)};
    }
  }

  int64_t id(std::string_view value) const { return slots_[find(value, xloader::fingerprint64(value))].id; }

  int64_t duplicate = -1;

 private:
  struct Slot {
    uint32_t tag = 0, id = 0;
  };

  // The slot that has `value`, or else the empty one that it would get.
  size_t find(std::string_view value, uint64_t hash) const {
    const size_t mask = slots_.size() - 1;
    for (size_t place = hash & mask;; place = (place + 1) & mask) {
      const auto [tag, id] = slots_[place];
      if (!id || (tag == hash >> 32 && value == std::string_view(&text_[ends_[id - 1]], ends_[id] - ends_[id - 1])))
        return place;
    }
  }

  std::vector<Slot> slots_;
  std::string text_;
  std::vector<size_t> ends_{0};
};

template <typename Indexer, typename Values>
void write_ids(const Indexer& indexer, Values values, Array<int64_t> out) {
  const size_t count = values.size();
  if (out.size() != count) throw std::invalid_argument("wrong output size");
  std::optional<nb::gil_scoped_release> unlocked;
  if (count >= kMinValuesToReleaseGil || values.bytes() >= kMinBytesToReleaseGil) unlocked.emplace();
  int64_t* ids = out.data();
  for (size_t index = 0; index < count; ++index) ids[index] = indexer.id(values[index]);
}

template <typename Indexer, typename Offset, typename Integer>
void add_overloads(nb::class_<Indexer>& type) {
  type.def(
      "of_texts",
      [](const Indexer& self, Array<const uint8_t> data, Array<const Offset> offsets, Array<int64_t> out) {
        write_ids(self, Texts<Offset>{data, offsets}, out);
      },
      nb::arg().noconvert(), nb::arg().noconvert(), nb::arg().noconvert());
  type.def(
      "of_integers",
      [](const Indexer& self, Array<const Integer> numbers, Array<int64_t> out) {
        write_ids(self, Digits<Integer>{numbers}, out);
      },
      nb::arg().noconvert(), nb::arg().noconvert());
}

template <typename Indexer>
nb::class_<Indexer> indexer_class(nb::module_& module, const char* name) {
  nb::class_<Indexer> type(module, name);
  add_overloads<Indexer, int32_t, int64_t>(type);
  add_overloads<Indexer, int64_t, uint64_t>(type);
  return type;
}

}  // namespace

NB_MODULE(categories, m) {
  indexer_class<Buckets>(m, "Buckets").def("__init__", [](Buckets* self, uint64_t count) {
    if (!count) throw std::invalid_argument("no buckets");
    new (self) Buckets{count};
  });
  indexer_class<Table>(m, "Table")
      .def("__init__",
           [](Table* self, Array<const uint8_t> data, Array<const int64_t> offsets) {
             new (self) Table(Texts<int64_t>{data, offsets});
           })
      .def_ro("duplicate", &Table::duplicate);
}
