from .flash_attn_interface import FlashAttnFunc

__all__ = ["FlashAttnFunc"]
