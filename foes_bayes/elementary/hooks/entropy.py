"""The closed-form entropy of independent sites."""

from ...diagnostics.concentration import get_closed_form_entropy
from ..distributions.independent import Independent
from ..exact import independent

get_closed_form_entropy.register(Independent)(independent.compute_entropy)
