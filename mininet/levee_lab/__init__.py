"""The Mininet lab: topologies, traffic, scenarios and reports."""
