"""A Temporal client whose workflow starts can be made to fail, and are counted."""

from temporalio.client import Client, Interceptor, OutboundInterceptor
from temporalio.service import RPCError


class Starts(Interceptor):
    """While `status` is set, a start fails with it and never reaches the server."""

    def __init__(self, status=None, details=b""):
        self.status = status
        self.details = details
        self.ids = []

    async def client(self, address):
        return await Client.connect(address, interceptors=[self])

    def intercept_client(self, next):
        starts = self

        class Outbound(OutboundInterceptor):
            async def start_workflow(self, input):
                if starts.status:
                    raise RPCError("the test says no", starts.status, starts.details)
                starts.ids.append(input.id)
                return await super().start_workflow(input)

        return Outbound(next)
