"""What the `xloader` commands do. Each function returns a dataclass, which is also the command's `--json`.

Each command has a package or module of its name. As an attribute, `tools.check` is the function, so the package's
modules are reached by `from xloader.tools.check.faults import ...`.
"""

from xloader.tools.bench.command import bench
from xloader.tools.check.command import check
from xloader.tools.convert.command import convert
from xloader.tools.head.command import head
from xloader.tools.index import index
from xloader.tools.inspect.command import inspect
from xloader.tools.parity.command import parity

__all__ = ["bench", "check", "convert", "head", "index", "inspect", "parity"]
