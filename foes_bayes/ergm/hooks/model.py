"""The parts of a fitted model of several networks."""

from ...adapters.draws import ParameterDraws
from ...adapters.factory import split_model_draws
from ...core.arrays import Array
from ..distributions.ergm import ERGM
from ..model.multi_network import MultiERGMModel


@split_model_draws.register(MultiERGMModel)
def _split_by_network(model: MultiERGMModel, blocks: dict[str, Array]) -> dict[str, ParameterDraws]:
    thetas = model.thetas({name: values[None] for name, values in blocks.items()})[0]
    return {
        str(name): ParameterDraws(ERGM.of(design, thetas[0, k]), {"theta": thetas[:, k]})
        for k, (name, design) in enumerate(zip(model.names, model.designs, strict=True))
    }
