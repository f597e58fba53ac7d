"""The names under which pickles of the first release refer to a loaded model."""

from hybridize._formats.running.module import EntryPoint, LoadedModel, Weights, _unpickle

__all__ = ["EntryPoint", "LoadedModel", "Weights", "_unpickle"]
