"""A FastAPI service that takes orders over HTTP, and totals them in a consumer of its own.

    rscctl dev                      # and paste the variables that it prints
    pip install fastapi uvicorn
    uvicorn shop:api
    curl localhost:8000/orders --json '{"customer": "ada", "cents": 500}'
    curl localhost:8000/totals/ada

With several workers, as under gunicorn, each connects in its own lifespan and gets a share of the customers.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, PositiveInt

import rsc


class Order(BaseModel):
    customer: str
    cents: PositiveInt


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
    async with rsc.AsyncClient.from_env() as client:
        await client.admin.create_stream("orders", 4, format="packed", exist_ok=True)
        await client.admin.create_group("orders", "totals", order="key", exist_ok=True)
        totals = await client.toolkit("shop").map("totals")
        listeners = rsc.App()

        @listeners.listener("orders", "totals", parallelism=32)
        async def add(order: Order, message: rsc.Message) -> None:
            # A record can come again after a crash, so its sequence is stored with the total.
            await totals.sync()
            old = totals.get(order.customer)
            if old is None or old["sequence"] < message.sequence:
                new = {"cents": (old["cents"] if old else 0) + order.cents, "sequence": message.sequence}
                if not await totals.compare_and_set(order.customer, old, new):
                    raise RuntimeError("the customer's former owner wrote meanwhile")

        async with client.producer("orders", timeout=5) as orders, listeners.running(client):
            yield {"orders": orders, "totals": totals}


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=202)
async def place(order: Order, request: Request) -> dict[str, object]:
    try:
        receipt = await request.state.orders.send(order.customer, order.model_dump_json())
    except rsc.NotStoredError as error:
        raise HTTPException(503, "the order was not taken; try again") from error
    return {"shard": receipt.shard, "id": receipt.id}


@api.get("/totals/{customer}")
async def total(customer: str, request: Request) -> int:
    return int(request.state.totals.get(customer, {"cents": 0})["cents"])
