"""Asks the server at the given URL through LangChain and LlamaIndex, and prints what they got."""

import json
import sys

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAI
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai import OpenAIResponses
from llama_index.llms.openai_like import OpenAILike

url, question = sys.argv[1:]


@tool
def clock() -> str:
    """Tells the time."""
    return "noon"


got = {}
given = {"model": "lorakiln", "base_url": url, "api_key": "s3cret", "max_retries": 0}
for api in ("chat", "responses"):
    chat = ChatOpenAI(**given, use_responses_api=api == "responses", max_tokens=100_000)
    turns = [("user", "Hi"), chat.invoke("Hi"), ("user", question)]
    got[f"langchain {api}"] = chat.invoke(question).text
    got[f"langchain {api} with turns"] = chat.invoke(turns).text
    got[f"langchain {api} with tools"] = chat.bind_tools([clock]).invoke(question).text
    got[f"langchain {api} streamed"] = "".join(chunk.text for chunk in chat.stream(question))
plain = OpenAI(**given, temperature=0)
got["langchain completions"] = plain.batch(["Hi", question])[1]
got["langchain completions streamed"] = "".join(plain.stream(question))

given = {"model": "lorakiln", "api_base": url, "api_key": "s3cret", "max_retries": 0}
models = {
    "completions": OpenAILike(**given),
    "chat": OpenAILike(**given, is_chat_model=True),
    "responses": OpenAIResponses(**given, context_window=4096),
}
for api, model in models.items():
    turns = [ChatMessage("Hi"), model.chat([ChatMessage("Hi")]).message, ChatMessage(question)]
    got[f"llamaindex {api}"] = model.complete(question).text
    got[f"llamaindex {api} with turns"] = model.chat(turns).message.content
    got[f"llamaindex {api} streamed"] = "".join(r.delta or "" for r in model.stream_chat(turns))
print(json.dumps(got))
