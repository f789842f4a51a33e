"""Why a model fails: the one piece of logic behind eval, accept, replay and gate. It needs no board."""
