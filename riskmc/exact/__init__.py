"""Results that need no simulation: exact risks, singularities, and the bias from unsampled tails."""
