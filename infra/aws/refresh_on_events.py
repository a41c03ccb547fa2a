"""Bakes the documents that an SQS queue's S3 events name, and only then deletes the events.

    python refresh_on_events.py QUEUE SOURCE... --store URI [options of lorakiln submit]

It exits as `lorakiln submit` does. Run one at a time.
"""

import hashlib
import json
import signal
import subprocess
import sys
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnectionError

MOST_MESSAGES = 500
"""So that their names fit in the job's command. The next run takes the rest."""


def refresh(queue_name: str, arguments: list[str]) -> int:
    queue = boto3.resource("sqs").get_queue_by_name(QueueName=queue_name)
    if not (messages := receive(queue)):
        return 0
    # A new event about the same document must not attach to a job that has already read it.
    key = hashlib.sha256(" ".join(sorted(messages)).encode()).hexdigest()
    events = json.dumps([{"Body": message.body} for message in messages.values()])
    command = [sys.executable, "-m", "lorakiln", "submit", *arguments]
    command += ["--changed=-", f"--job-key={key}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as bake:
        signal.signal(signal.SIGTERM, lambda *_: bake.terminate())
        bake.communicate(events.encode())
    if bake.returncode == 0:
        for message in messages.values():
            message.delete()
    elif bake.returncode in (75, 128 + signal.SIGTERM):  # or the retry would find them hidden
        for message in messages.values():
            message.change_visibility(VisibilityTimeout=0)
    return bake.returncode


def receive(queue: Any) -> dict[str, Any]:
    """By id. Of a message that comes twice, only the later receipt can delete it."""
    messages: dict[str, Any] = {}
    while len(messages) < MOST_MESSAGES:
        if not (batch := queue.receive_messages(MaxNumberOfMessages=10, WaitTimeSeconds=2)):
            break
        messages |= {message.message_id: message for message in batch}
    return messages


def is_passing(error: Exception) -> bool:
    if isinstance(error, ClientError):
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return status >= 500 or "Throttl" in error.response["Error"]["Code"]
    return isinstance(error, NoConnectionError | HTTPClientError)


def main(arguments: list[str]) -> int:
    if len(arguments) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        return refresh(arguments[0], arguments[1:])
    except (BotoCoreError, ClientError) as error:
        print(f"can't use the queue {arguments[0]}: {error}", file=sys.stderr)
        return 75 if is_passing(error) else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
