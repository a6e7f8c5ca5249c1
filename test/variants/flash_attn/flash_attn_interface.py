"""FlashAttention 2."""

from .plain import Base, run_named, with_cache


class FlashAttnFunc(Base):
    @staticmethod
    def forward(ctx, q, k, v, dropout_p, softmax_scale, causal, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, deterministic=False, return_softmax=False, is_grad_enabled=True):
        return run_named(locals())


class FlashAttnKVPackedFunc(Base):
    @staticmethod
    def forward(ctx, q, kv, dropout_p, softmax_scale, causal, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, deterministic=False, return_softmax=False, is_grad_enabled=True):
        return run_named(locals())


class FlashAttnVarlenQKVPackedFunc(Base):
    @staticmethod
    def forward(ctx, qkv, cu_seqlens, max_seqlen, dropout_p, softmax_scale, causal, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, deterministic=False, return_softmax=False, is_grad_enabled=True):
        return run_named(locals())


def flash_attn_with_kvcache(q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, rotary_interleaved=True, alibi_slopes=None, num_splits=0, return_softmax_lse=False):
    return with_cache(locals())
