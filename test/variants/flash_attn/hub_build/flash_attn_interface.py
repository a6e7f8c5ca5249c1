"""kernels-community/vllm-flash-attn3. As there, backward returns nothing for `s_aux`."""

from flash_attn.plain import Base, run_named


class FlashAttnFunc(Base):
    @staticmethod
    def forward(ctx, q, k, v, softmax_scale, causal, qv=None, q_descale=None, k_descale=None, v_descale=None, window_size=(-1, -1), softcap=0.0, num_splits=1, pack_gqa=None, deterministic=False, sm_margin=0, s_aux=None, cp_world_size=1, cp_rank=0, cp_tot_seqused_k=None):
        return run_named(locals()), None
