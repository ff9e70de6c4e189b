"""A P4Runtime server for any switch that implements `device.Device`."""
