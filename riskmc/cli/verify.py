"""The command `riskmc verify`."""

import click

lazy from riskmc.api.verify import TOLERANCE_IN_STANDARD_ERRORS, Claim, verify_claims
lazy from riskmc.reporting.terminal import print_table

MAX_SEED = 2**63 - 1


def _format_claim_row(claim: Claim) -> list[str]:
    """Return the cells of one claim."""
    return [
        claim.description,
        f"{claim.predicted + 0.0:.5g}",  # Adding 0.0 turns -0.0 into 0.0.
        f"{claim.simulated:.5g}",
        f"{claim.standard_error:.1g}",
        "pass" if claim.is_confirmed else "FAIL",
    ]


@click.command("verify")
@click.option(
    "--seed", type=click.IntRange(0, MAX_SEED), default=1, metavar="N", help="The random seed, 1 by default."
)
def command(seed: int) -> None:
    """Test the claims of Stigler (1990) by simulation.

    The paper is "A Galtonian Perspective on Shrinkage Estimators". The command prints each claim with its
    predicted value, its simulated value and the standard error (SE). "Excess" is an estimator's risk minus
    the risk of the ordinary estimator, which does not shrink.

    \b
        riskmc verify --seed 2

    The exit code is 1 if a claim fails, which happens by chance for fewer than 1 seed in 1,000.
    """
    claims = verify_claims(seed)
    rows = [_format_claim_row(claim) for claim in claims]
    print_table(["claim", "predicted", "simulated", "SE", ""], rows, align="<>>>>")
    confirmed_count = sum(claim.is_confirmed for claim in claims)
    click.echo(
        f"{confirmed_count} of {len(claims)} claims hold, "
        f"to {TOLERANCE_IN_STANDARD_ERRORS:.1f} standard errors."
    )
    raise SystemExit(0 if confirmed_count == len(claims) else 1)
