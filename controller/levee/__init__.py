"""The Levee controller: config, policy, state and the command line."""
