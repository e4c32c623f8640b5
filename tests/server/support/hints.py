"""Types each command at redis-cli's prompt in a terminal, and prints the hint that appears.

Arguments: the redis-cli program, a port, then the commands.
"""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios

COLUMNS = 500
DEADLINE_SECONDS = 60
CLEAR_LINE = b"\x15"

program, port, *commands = sys.argv[1:]
terminal, its_end = pty.openpty()
fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("4H", 24, COLUMNS, 0, 0))
settings = {"TERM": "xterm", "REDISCLI_HISTFILE": os.devnull, "REDISCLI_RCFILE": os.devnull}
cli = subprocess.Popen(
    [program, "-h", "127.0.0.1", "-p", port],
    stdin=its_end, stdout=its_end, stderr=its_end, env=os.environ | settings,
)


def wait_for(pattern):
    shown = ""
    while not (found := re.search(pattern, shown)):
        if not select.select([terminal], [], [], DEADLINE_SECONDS)[0]:
            sys.exit(f"no {pattern!r} in {shown!r}")
        shown += os.read(terminal, 65536).decode()
    return found


try:
    wait_for("> ")
    for command in commands:
        os.write(terminal, CLEAR_LINE + command.encode() + b" ")
        # Each key redraws the line: what was typed, the hint in colour, then a return.
        line = wait_for(rf"> {re.escape(command)} (?:\x1b\[[0-9;]+m(.*?)\x1b\[0m)?(?:\x1b\[0K)?\r")
        print(line[1] or "")
finally:
    cli.kill()
    cli.wait()
