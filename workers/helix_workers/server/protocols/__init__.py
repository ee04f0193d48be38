"""The protocols of chat front ends: AG-UI, and the AI SDK's UI message stream.

A protocol's route parses its request into a `ChatCommand`, which `requests.apply` carries out.
`turn_stream` then follows the turn, and the protocol's writer encodes each thing that happens.
"""
