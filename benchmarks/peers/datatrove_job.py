"""datatrove's tokenizing pipeline: TOKENIZER OUTPUT FOLDER. It writes flat ids and no masks.

There is one task, whose tokenizer uses every core.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    tokenizer, output, folder = sys.argv[1:]
    steps = [
        JsonlReader(folder),
        DocumentTokenizer(output, tokenizer, shuffle_documents=False, batch_size=1000),
    ]
    LocalPipelineExecutor(steps, logging_dir=f"{output}/logs").run()
