"""Each case of reshardcheck's corpus as a test. Run `pytest`, or `pytest -m padding -x --pdb`."""

from backend import reshard

from reshardcheck.testing import conformance

# Also suite=, filter=, without=, cases= and baseline=, as for `reshardcheck run`.
test_reshard = conformance(reshard)
