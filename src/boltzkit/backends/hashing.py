"""Constants of the random number generator, which every back end shares.

A stream is a 64-bit counter. SplitMix64 (Steele, Lea and Flood 2014) turns it into two 32-bit
keys, and a keyed 32-bit hash of a unit's index gives that unit's number. The multipliers of
the second stage are those of Wellons's `lowbias32`.
"""

STEP = 0x9E3779B97F4A7C15
SPLITMIX = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
UNIT_STEP = 0x9E3779B9
UNIT_MIX = (0x7FEB352D, 0x846CA68B)
BITS = 23  # with half a step added, a float32 holds these exactly and is never 0 or 1
