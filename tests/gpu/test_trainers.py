"""Each trainer ends with the weights of the same steps in NumPy."""

import json
from pathlib import Path

import pytest
import torch
from support.jobs import finish, start

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "error::xloader.LoaderWarning")
RATE, EPOCHS = 0.05, 2


@pytest.fixture
def slope(train):
    slope, loader = 0.0, train.to_numpy()
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        slope -= RATE * (2 * (slope * batch["x"] - batch["y"]) * batch["x"]).mean()
    return pytest.approx(slope, rel=1e-4)


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, y, **ignored):
        assert x.is_cuda
        return {"loss": ((self.slope * x - y) ** 2).mean()}


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    from accelerate.state import AcceleratorState, GradientState

    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("options", [{}, {"pin_memory": True}, {"device": "cuda"}])
def test_lightning(train, slope, options):
    import lightning

    class Module(Line, lightning.LightningModule):
        def training_step(self, batch):
            return self(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    model = Module()
    lightning.Trainer(accelerator="gpu", devices=1, max_epochs=EPOCHS, barebones=True).fit(
        model, train.to_torch(**options)
    )
    assert model.slope.item() == slope


def test_accelerate(train, slope):
    from accelerate import Accelerator

    accelerator, model = Accelerator(), Line()
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), RATE), train.to_torch())
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        optimizer.zero_grad()
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
    assert model.slope.item() == slope


def test_hugging_faces_trainer(train, slope, tmp_path):
    from support.trainers import arguments

    from xloader.transformers import Trainer

    options = {"learning_rate": RATE, "lr_scheduler_type": "constant", "num_train_epochs": EPOCHS, "use_cpu": False}
    trainer = Trainer(Line(), arguments(tmp_path, **options), train_dataset=train)
    trainer.train()
    assert trainer.model.slope.item() == slope


@pytest.mark.parametrize("job", ["keras_on_torch", "jax_loop"])
def test_in_a_process_of_its_own(numbered, slope, tmp_path, job):
    script, out = Path(__file__).with_name("jobs") / f"{job}.py", tmp_path / "slopes.json"
    finish(start(script, numbered, out, RATE, EPOCHS, KERAS_BACKEND="torch", XLA_PYTHON_CLIENT_PREALLOCATE="false"))
    if (slopes := json.loads(out.read_text())) is None:
        pytest.skip("JAX is installed without CUDA")
    assert slopes == [slope, slope]
