"""Work on a whole dataset: selecting its records, and then rearranging its rows.

    input -> HashRecords -> FindDuplicates -> GroupDuplicates -> CountTokens
          -> FindSamplingThreshold -> record selection
    parts -> Regroup -> Repack -> Shuffle -> AlignBatches -> CompactParts -> shards

Each pass turns the spill files of earlier passes into other files, in steps. A step writes a commit
record, and the steps of a pass follow from the records before it. So any worker can compute at any
time what is left to do.
"""
