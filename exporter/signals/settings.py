"""Which of SGLang's several hundred launch settings are kept, and how two sets of them differ.

A number or a switch is kept unless its name shows that it cannot change speed. Text can be a key or
a path, so it is kept only if it is one word, and its name shows that it is one of a few choices.
"""

import re
from collections.abc import Mapping

from exporter.signals.defaults import DEFAULTS

# These are always kept. The others are kept only if they are not at their default.
MAIN = (
    *("tp_size", "dp_size", "pp_size", "ep_size", "attn_dp_size", "enable_dp_attention", "nnodes"),
    *("max_running_requests", "max_total_tokens", "max_prefill_tokens", "chunked_prefill_size"),
    *("mem_fraction_static", "context_length", "page_size", "kv_cache_dtype", "dtype"),
    *("quantization", "attention_backend", "moe_a2a_backend", "schedule_policy", "stream_interval"),
    *("speculative_algorithm", "speculative_num_steps", "speculative_num_draft_tokens"),
    *("disable_radix_cache", "disable_cuda_graph", "disable_overlap_schedule", "cuda_graph_max_bs"),
    *("enable_mixed_chunk", "enable_torch_compile", "enable_hierarchical_cache", "hicache_size"),
    *("disaggregation_transfer_backend", "disaggregation_decode_extra_slots"),
    *("num_reserved_decode_tokens", "disaggregation_decode_first_token_stream"),
)
MOST_OTHERS = 60
_SECRET = r"keys?|secret|password|auth|credentials?|seed|salt|pin|token(?!_[a-z])"
_PLACE = r"ports?|ids?|pid|ip|addr|urls?|paths?|dir|files?|(node|spec)_rank|rank_offset|numa_node"
_IDLE = r"timeout|metrics|warmup|loader|download|startup|trust|allow|ssl|supports|explicitly"
# /server_info also has what the server has measured or worked out.
_MEASURED = r"time|uptime|last|avg|throughput|max_total_num|max_req(?=_)|disaggregation_mode"
_LEFT_OUT = re.compile(rf"(^|_)({_SECRET}|{_PLACE}|{_IDLE}|{_MEASURED})(_|$)")
_CHOICE = re.compile(
    r"(^|_)(backend|policy|dtype|algorithm|method|mode|strategy|layout|impl|type|precision|compiler"
    r"|transport|quantization|reduction|persistence|frontend)(_decode|_prefill)?$"
)
_NAME, _WORD = re.compile(r"[a-z][a-z\d_]{0,63}"), re.compile(r'"?[\w.+-]{1,32}"?', re.ASCII)
UNSET = "unset"


def kept(fields: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """`fields` has each value as JSON."""
    words = {name: text.strip('"') for name, text in fields.items() if _WORD.fullmatch(text)}
    main = [
        (name, words[name]) for name in MAIN if words.get(name, "null") not in ("null", "false")
    ]
    others = [
        (name, word)
        for name, word in sorted(words.items())
        if word not in ("null", DEFAULTS.get(name, "false")) and name not in MAIN
        if _NAME.fullmatch(name) and not _LEFT_OUT.search(name)
        if fields[name] == word or _CHOICE.search(name)
    ]
    return (*main, *others[:MOST_OTHERS])


def value_of(settings: Mapping[str, str | None], name: str) -> str:
    return settings.get(name) or DEFAULTS.get(name, UNSET)


def changed(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[str]:
    """In words. A new release brings many new names, so those that both have come first."""
    names = [name for name in {**old, **new} if value_of(old, name) != value_of(new, name)]
    names.sort(key=lambda name: (name != "version", name not in old or name not in new))
    return [f"{name} from {value_of(old, name)} to {value_of(new, name)}" for name in names]
