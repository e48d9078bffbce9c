"""The stages that turn rows of windows into a batch. `engine/pipeline.py` calls them in order."""

from xloader.engine.stages.setup import Stages

__all__ = ["Stages"]
