"""The model server behind `hybridize serve`."""
