"""Reads what a test has opened in another process, as a loader's worker does."""

import multiprocessing

METHODS = ["fork", "spawn"]


def _send(channel, read, opened):
    try:
        channel.send(read(opened))
    except OSError as error:
        channel.send(error)


def in_worker(opened, method="spawn", read=list):
    """A forked worker gets the very object, and a spawned one a pickled copy."""
    context = multiprocessing.get_context(method)
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_send, args=(sender, read, opened))
    worker.start()
    sender.close()
    found = receiver.recv()
    worker.join()
    if isinstance(found, OSError):
        raise found
    return found
