"""Run the manual's export script in R, and compare the imported network's results with ergm's."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import foes_bayes as fb

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore:.*count as unobserved")]

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "coming-from-r.md"
R_SCRIPT_TEMPLATE = """
suppressMessages(library(ergm))
set.seed(1)
net <- network.initialize(24, {arguments})
for (i in 1:9) for (j in 11:23) {{
  if (runif(1) < 0.3) net[i, j] <- 1
  if (is.directed(net) && runif(1) < 0.2) net[j, i] <- 1
  if (runif(1) < {missing_fraction}) net[i, j] <- NA
}}
network.vertex.names(net) <- {names}
net %v% "id" <- 24:1
net %v% "region" <- rep(c("EU", "NA", "SA"), 8)
net %v% "code" <- rep(c("02", "1.1", "1.10", "2"), each = 2, times = 3)
net %v% "smokes" <- rep(c("no", "yes"), 12)
net %v% "age" <- round(runif(24, 20, 60), 1)
{recipe}
formula <- net ~ {formula}
write.csv(cbind(statistic = summary(formula), estimate = coef(ergm(formula))), "expected.csv")
cat(network.naedgecount(net))
"""
FACTOR_FORMULA = "edges + nodefactor('region') + nodefactor('code') + nodefactor('smokes') + nodecov('age')"


@pytest.mark.parametrize(
    ("arguments", "names", "missing_fraction", "formula"),
    [
        ("directed = FALSE", "1:24", 0, FACTOR_FORMULA),
        ("directed = TRUE", "c('NA', paste('node', 2:24))", 0.2, FACTOR_FORMULA),
        ("directed = FALSE, bipartite = 10", "1:24", 0.2, "edges + b1factor('region') + b2factor('smokes')"),
    ],
    ids=["undirected", "directed with missing dyads", "two modes with missing dyads"],
)
def test_export_script_preserves_network(tmp_path, arguments, names, missing_fraction, formula):
    if not (rscript := shutil.which("Rscript")):
        pytest.fail("Rscript is not on PATH. Install R with the ergm package: see docs/validation.md.")
    (recipe,) = re.findall(r"```r\n(.*?)```", MANUAL_PATH.read_text(encoding="utf-8"), re.DOTALL)
    script = R_SCRIPT_TEMPLATE.format(
        arguments=arguments, names=names, missing_fraction=missing_fraction, recipe=recipe, formula=formula
    )
    (tmp_path / "export.R").write_text(script)
    result = subprocess.run([rscript, "export.R"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

    graph = fb.read_network(tmp_path / "edges.csv", nodes=tmp_path / "nodes.csv")
    expected = pd.read_csv(tmp_path / "expected.csv", index_col=0)
    assert len(graph.graph.get("unobserved", [])) == int(result.stdout)
    assert fb.network_statistics(formula, graph).to_dict() == pytest.approx(expected["statistic"].to_dict())
    # These models are dyad-independent, so the MPLE is the MLE.
    estimates = fb.mple(formula, graph)["estimate"]
    assert estimates.to_dict() == pytest.approx(expected["estimate"].to_dict(), abs=1e-5)
