"""How many errors that were injected into mixed tables each method ranks first."""
