"""Events, counts and availability for an MQTT broker and Home Assistant."""
