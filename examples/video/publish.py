import sys
from pathlib import Path

from jobs import HEIGHTS, Encode, Notify, Package, Probe

from sqsjobs import batch, chain

source = Path(sys.argv[1]).absolute()
chain(
    Probe(source=source),
    batch((Encode(source=source, height=height) for height in HEIGHTS), name=source.name),
    Package(source=source),
    Notify(source=source, text="is ready"),
    catch=Notify(source=source, text="could not be published"),
).dispatch()
