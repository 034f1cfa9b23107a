"""A chat record to text and the characters that are learned, with any Hugging Face template.

    template = ChatTemplate(source, roles=roles, added_tokens=added_tokens, date=date)
    for text, learned, _ in template.examples(conversation(record["messages"])):
        ...

No model is known by name. `spellings` brings a record to one form, and `dialect` fits that to what
the template reads. `marks` follows each text through the template, `replies` finds where a reply
begins and stops, and `rows` sees to it that each is learned once and that nothing vanishes.
`shapes` does that once for all the conversations that differ only in their texts.
"""

from transforms.chat.messages import Conversation
from transforms.chat.spellings import conversation
from transforms.chat.template import ChatTemplate, Example, TrainOn

__all__ = ["ChatTemplate", "Conversation", "Example", "TrainOn", "conversation"]
