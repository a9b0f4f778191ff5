"""Small logs in many parts."""

from dataclasses import replace

import numpy as np

from pipeline.data.parts import Part, PartedLog


def in_parts(log, span, loads=None):
    """Cuts at each multiple of `span` microseconds, and notes each loaded part in `loads`."""

    def part(events):
        def load():
            if loads is not None:
                loads.append(int(events.time[0]))
            return events

        return replace(Part.of(events), load=load, digest=events.digest())

    stretch = log.time // span
    return PartedLog([part(log.take(stretch == each)) for each in np.unique(stretch)])
