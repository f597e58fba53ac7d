"""Running graphs, on whichever back end their options name. Only `backends` knows of any."""
