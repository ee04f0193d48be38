"""The protocols of chat front ends: AG-UI, and the AI SDK's UI message stream.

A router reads its request as an `Intent`, `intents` acts on it, `telling` says what happens from
there, and the protocol's writer puts that in its own words.
"""
