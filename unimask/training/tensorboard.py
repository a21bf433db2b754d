"""Curves for TensorBoard, on request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from unimask.errors import InputError
from unimask.training.loop import Trainer


def check_tensorboard(has_folder: bool) -> None:
    if find_spec("tensorboard") is None:
        raise InputError("train.tensorboard: TensorBoard is not installed. Run: pip install tensorboard")
    if not has_folder:
        raise InputError("train.tensorboard: the curves go into the run folder, and there is none. Give `out`.")


@contextmanager
def tensorboard(folder: Path, first_epoch: int) -> Iterator[Callable[[Trainer], None]]:
    """A callback that writes the last epoch. What a broken run wrote from `first_epoch` on is hidden."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=first_epoch, flush_secs=5) as writer:

        def write_epoch(trainer: Trainer) -> None:
            last = trainer.curves[-1]
            scalars = {"train/loss": last.loss, "train/lr": last.lr, "val/loss": last.val_loss}
            for tag, value in {**scalars, f"val/{trainer.metric.by}": last.val}.items():
                writer.add_scalar(tag, value, last.epoch)

        yield write_epoch
