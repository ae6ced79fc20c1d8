"""All the code that goes beyond aiokafka's documented interface, which is why it is pinned.

| Module | Rests on | Because the public clients |
|---|---|---|
| `protocol` | The request builders and field types | Lack fencing by generation, and topic ids |
| `connection` | `AIOKafkaClient`, with any name as a connection's group | Cannot send those |
| `fetch` | The record parser | Build an object for each record, and share one fetch among lanes |
| `transaction` | The batch builder | Let a deposed worker commit |
| `group` | The coordinator's generation, rejoin and task | Keep them private |
| `login` | The connection's class, and its SASL handshake | Never log in again |

Replies are unpacked by position, in the order of their `SCHEMA`. The contract tests in
`tests/agents/runtime/kafka` run all of this against a real broker.
"""
