"""Times Camshaft beside its peers: `python -m bench --help`."""
