"""Reads /server_info and /model_info. They hold keys, so only chosen fields are kept."""

import re
from dataclasses import replace

from msgspec import Raw, Struct

from exporter.model import Labels, Role, Setup
from exporter.signals.settings import kept
from exporter.sources.answers import NULL, decode, optional
from exporter.sources.page import MAX_LABEL
from exporter.words import without_secrets

MODES = {"prefill": Role.PREFILL, "decode": Role.DECODE, "null": Role.UNIFIED}
# No metric says that a model uses MLA. These are the families of SGLang's own list.
_MLA_MODELS = re.compile(
    r"Deepseek(V\d|VL)|Glm4MoeLite|GlmMoeDsa|Glm5|LongcatFlash|HYV4|DotsVLM|Dots3|MistralLarge[34]"
    r"|Kimi(K2|VL)|GigaChat(35|4)|Xing4|MiniCPM3|SarvamMLA"
)
# A model in neither list may be a new one with MLA, or have it in only some of its layers.
_OTHER_MODELS = re.compile(
    r"Llama|Qwen|Mistral|Mixtral|Gemma|GptOss|Phi|Glm4|MiniMax|Granite|Cohere|Olmo|Intern|Nemotron"
)
_MLA_BACKENDS = re.compile(r"mla|nsa|dsa")


class _State(Struct):
    use_mla_backend: bool | None = None  # up to 0.5.14


class _Server(Struct):
    disaggregation_mode: Raw = NULL
    served_model_name: Raw = NULL
    version: Raw = NULL
    skip_server_warmup: Raw = NULL
    tp_size: Raw = NULL
    dp_size: Raw = NULL
    pp_size: Raw = NULL
    attn_dp_size: Raw = NULL
    enable_dp_attention: Raw = NULL
    nnodes: Raw = NULL
    page_size: Raw = NULL
    enable_mixed_chunk: Raw = NULL
    disable_overlap_schedule: Raw = NULL
    attention_backend: Raw = NULL
    internal_states: Raw = NULL
    max_queued_requests: Raw = Raw(b"")


class _Model(Struct):
    architectures: list[str] | None = None


def setup_of(body: bytes) -> Setup:
    info = decode(body, _Server, "/server_info")
    mode = "null" if info.disaggregation_mode == NULL else optional(info.disaggregation_mode, str)
    states = optional(info.internal_states, list[_State]) or [_State()]
    no_overlap = optional(info.disable_overlap_schedule, bool)
    setup = Setup(
        MODES.get(mode or ""),
        without_secrets(label_of(info.served_model_name) or "") or None,
        label_of(info.version),
        optional(info.skip_server_warmup, bool),
        nodes=_size(info.nnodes),
        page_size=_size(info.page_size),
        mixed_chunk=optional(info.enable_mixed_chunk, bool),
        mla=bool(_MLA_BACKENDS.search(label_of(info.attention_backend) or ""))
        or states[0].use_mla_backend,
        settings=_settings(body),
        overlap=None if no_overlap is None else not no_overlap,
        queue_limit=_queue_limit(info.max_queued_requests),
    )
    tp, dp, pp, attn_dp = map(_size, (info.tp_size, info.dp_size, info.pp_size, info.attn_dp_size))
    return with_sizes(setup, tp, dp, pp, attn_dp, bool(optional(info.enable_dp_attention, bool)))


def _queue_limit(field: Raw) -> int | None:
    """Old releases write a huge number for none."""
    return (_size(field) or 0) if len(field) else None


def _settings(body: bytes) -> Labels:
    fields = decode(body, dict[str, Raw], "/server_info")
    short = ((name, bytes(field)) for name, field in fields.items() if len(field) < MAX_LABEL)
    return kept({name: text.decode(errors="replace") for name, text in short})


def with_sizes(
    setup: Setup, tp: int | None, dp: int | None, pp: int | None, attn_dp: int | None, old: bool
) -> Setup:
    """`old` is --enable-dp-attention, which makes `dp` mean what `attn_dp` does from 0.5.22."""
    within = max(attn_dp or 1, (dp or 1) if old else 1)
    groups = within * (1 if old else dp or 1) if dp or attn_dp else None
    sizes = {"tp": tp, "dp": groups, "pp": pp}
    return replace(
        setup,
        sizes=tuple((name, str(size)) for name, size in sizes.items() if size),
        groups=groups,
        attention_tp=max(tp // within, 1) if tp else None,
    )


def uses_mla(body: bytes) -> bool | None:
    names = " ".join(decode(body, _Model, "/model_info").architectures or ())
    return True if _MLA_MODELS.search(names) else False if _OTHER_MODELS.search(names) else None


def label_of(field: Raw) -> str | None:
    return (optional(field, str) or "")[:MAX_LABEL] or None


def _size(field: Raw) -> int | None:
    size = optional(field, int)
    return size if size and 0 < size < 2**20 else None
