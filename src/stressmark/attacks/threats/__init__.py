"""What an attacker may change: a projection, a direction of steepest ascent, and a distance."""
