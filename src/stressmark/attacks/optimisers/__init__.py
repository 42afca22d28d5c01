"""Step rules, and the one loop that runs them. They know neither the task nor the threat."""
