"""Asking the same model for its final answer, when none could be read from its reply."""

from __future__ import annotations

from graphicl_utils.llm.base import Failure, Reply, Request

from .plan import Plan
from .recordings import Recorded

QUESTION = "Now give your final answer and nothing else. It must be one of these:\n{choices}"


def follow_up(plan: Plan, request: Request, reply: Reply | Failure) -> Request | None:
    """Return the second turn that this reply calls for, if the plan has them and the window holds it."""
    if not plan.second_turn or isinstance(reply, Failure | Recorded) or reply.finish == "refused":
        return None
    if any(message["role"] == "assistant" for message in request.messages):
        return None
    if reply.finish == "stop" and plan.read(reply.text).status == "ok":
        return None
    messages = [
        *request.messages,
        {"role": "assistant", "content": reply.text.encode(errors="replace").decode()},
        {"role": "user", "content": QUESTION.format(choices="\n".join(plan.task.choices))},
    ]
    reserve = plan.task.reply_tokens(plan.llm, plan.second_turn)
    if not plan.llm.fits(messages, reserve):
        return None
    return plan.request(messages, plan.second_turn, reserve, request.group)
