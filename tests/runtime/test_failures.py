import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.runtime.failures import plain_errors


def test_of_a_fault_that_stops_two_devices_the_cause_is_told():
    cause = "INVALID_ARGUMENT:  id 7 is outside its table\n\t [[{{node RecsysLookup}}]]"
    message = f"2 root error(s) found.\n  (0) {cause}\n  (1) {cause}\n0 derived errors ignored."
    with pytest.raises(RecsysError, match=r"^id 7 is outside its table$"), plain_errors():
        raise tf.errors.InvalidArgumentError(None, None, message)
