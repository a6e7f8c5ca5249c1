"""FlashAttention 4. Its Function also returns the logsumexp, which is left out here."""

from flash_attn.plain import Base, run_named


class FlashAttnFunc(Base):
    @staticmethod
    def forward(ctx, q, k, v, qv=None, gather_kv_indices=None, softmax_scale=None, causal=False, window_size=(None, None), learnable_sink=None, softcap=0.0, num_splits=1, pack_gqa=None, deterministic=False, score_mod=None, score_mod_bwd=None, mask_mod=None, aux_tensors=None, aux_scalars=None, block_sparse_tensors=None, block_sparse_tensors_bwd=None, return_lse=False, gather_bwd_recompute_p=False, gather_bwd_token_chunk=None, config=None, scales=None):
        return run_named(locals()), None
