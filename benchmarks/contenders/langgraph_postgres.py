"""LangGraph with its Postgres checkpointer, which saves each node's work before the next runs."""

import asyncio

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import tool_call
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.contenders.workload import earlier, filler, next_move, setting, take_orders


async def fetch(size: int) -> str:
    """Get some text."""
    return filler(size)


async def think(state):
    match next_move(state["messages"]):
        case call_id, arguments:
            reply = AIMessage("", tool_calls=[tool_call(name="fetch", args=arguments, id=call_id)])
        case words:
            reply = AIMessage(words)
    return {"messages": reply}


def loop():
    graph = StateGraph(MessagesState)
    graph.add_node(think)
    graph.add_node(ToolNode([fetch]))
    graph.set_entry_point("think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph


async def main():
    connection = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(setting("POSTGRES"), min_size=10, kwargs=connection, open=False)
    async with pool:
        checkpointer = AsyncPostgresSaver(pool)
        await checkpointer.setup()
        graph = loop().compile(checkpointer)

        async def turn(work, id):
            state = await graph.ainvoke(
                {"messages": [*earlier(work.history), ("user", "Go.")]},
                {"configurable": {"thread_id": id}, "recursion_limit": 2000},
                durability="sync",
            )
            return state["messages"][-1].text

        await take_orders(turn)


if __name__ == "__main__":
    asyncio.run(main())
