"""The Python client of Redis Stream Coordinator: Redis Streams split into shards, with order for each key,
safe handover between consumers, and resharding while running.

    with rsc.Client.from_env() as client:
        with client.producer("orders") as orders:
            orders.send("customer-42", b"first order")
        client.consumer("orders", "billing").run(lambda message: print(message.payload))

`AsyncClient` has the same names for asyncio, and `App` declares consumers with a decorator.
"""

from . import event_store, testing, toolkit
from ._admin import Admin, AsyncAdmin
from ._app import App
from ._async_consumer import AsyncConsumer
from ._client import AsyncClient, Client
from ._consumer import Consumer
from ._errors import (
    AlreadyExistsError,
    AuthError,
    ClosedError,
    ConfigError,
    ConflictError,
    ConsumerError,
    DataLossError,
    Error,
    FlushError,
    ForkedError,
    NotCommittedError,
    NotFoundError,
    NotStoredError,
    OutcomeUnknownError,
    PayloadError,
    RefusedError,
    RemoteError,
    SendError,
    ShutdownTimeoutError,
    SupersededError,
    TimedOutError,
    UnavailableError,
)
from ._json import to_json
from ._named import AsyncNamedProducer, NamedProducer
from ._native import VERSION, AsyncDelivery, Delivery, Lease, Message, PeekedRecord, Pending, Receipt
from ._options import (
    ClientOptions,
    ConsumerOptions,
    GroupSettings,
    NamedProducerOptions,
    ProducerOptions,
    StreamSettings,
)
from ._peek import AsyncPeek, Peek
from ._process import metrics
from ._producer import AsyncProducer, Producer
from ._waiting import Opening

__version__ = VERSION

__all__ = [
    "Admin",
    "AlreadyExistsError",
    "App",
    "AsyncAdmin",
    "AsyncClient",
    "AsyncConsumer",
    "AsyncDelivery",
    "AsyncNamedProducer",
    "AsyncPeek",
    "AsyncProducer",
    "AuthError",
    "Client",
    "ClientOptions",
    "ClosedError",
    "ConfigError",
    "ConflictError",
    "Consumer",
    "ConsumerError",
    "ConsumerOptions",
    "DataLossError",
    "Delivery",
    "Error",
    "FlushError",
    "ForkedError",
    "GroupSettings",
    "Lease",
    "Message",
    "NamedProducer",
    "NamedProducerOptions",
    "NotCommittedError",
    "NotFoundError",
    "NotStoredError",
    "Opening",
    "OutcomeUnknownError",
    "PayloadError",
    "Peek",
    "PeekedRecord",
    "Pending",
    "Producer",
    "ProducerOptions",
    "Receipt",
    "RefusedError",
    "RemoteError",
    "SendError",
    "ShutdownTimeoutError",
    "StreamSettings",
    "SupersededError",
    "TimedOutError",
    "UnavailableError",
    "event_store",
    "metrics",
    "testing",
    "to_json",
    "toolkit",
]
