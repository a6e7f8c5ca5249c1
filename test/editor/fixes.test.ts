/**
 * In each script `# here` marks the run's line, and `⟦old→new⟧` what the edit changes. That the
 * results cure their faults is tested in test/variants/quick-fixes.test.ts.
 */
import { describe, expect, test } from 'vitest';
import { applied, fixIn, ignoreIn, type Outcome } from '../../extension/fixes';
import { NEED_UNCHANGED_CODE } from '../../extension/fixes/rewrites';
import type { Change } from '../../extension/protocol/edits';

const IMPORTS = 'import torch\nimport torch.nn.functional as F\nfrom torch import nn\n';
const SDPA = 'F.scaled_dot_product_attention';
const BOTTOM_RIGHT = `${IMPORTS}⟦→from torch.nn.attention.bias import causal_lower_right\n⟧`;
const CORNER = 'causal_lower_right(q.size(-2), k.size(-2))';
const CHOOSING = `${IMPORTS}from torch.nn.attention import SDPBackend, sdpa_kernel\n`;
const FLEX = `${IMPORTS}from torch.nn.attention.flex_attention import flex_attention\n`;
const CHECKPOINT = `${IMPORTS}from torch.utils.checkpoint import checkpoint\n`;
const later = (axis: number) =>
  `x.new_ones(x.size(${axis}), x.size(${axis}), dtype=torch.bool).triu(1)`;
const method = (body: string, base = 'nn.Module') =>
  `class Block(${base}):\n    def forward(self, q, k, v):\n        ${body}\n`;
const layer = (made: string, body: string) =>
  `class Net(nn.Module):\n    def __init__(self):\n        ${made}\n    def forward(self, x):\n        ${body}\n`;

/** With a third item, it is declined for that reason. */
type Row = [name: string, script: string, declined?: RegExp];

// prettier-ignore
const CHANGES: [Change, Row[]][] = [
  [{ kind: 'causal-lower-right' }, [
    ['a keyword', `${BOTTOM_RIGHT}${SDPA}(q, k, v, ⟦is_causal=True→attn_mask=${CORNER}⟧) # here`],
    ['by position', `${BOTTOM_RIGHT}${SDPA}(q, k, v, ⟦None→${CORNER}⟧, 0.0, ⟦True→False⟧) # here`],
    ['a flag', `${BOTTOM_RIGHT}${SDPA}(key=k, query=q, value=v, ⟦is_causal=a or b→attn_mask=${CORNER} if (a or b) else None⟧) # here`],
    ['several lines', `${BOTTOM_RIGHT}y = ${SDPA}( # here\n    q, k, v,  # all three\n    ⟦is_causal=True→attn_mask=${CORNER}⟧,  # why\n)`],
    ['an alias, and an import that is there', `from torch.nn.functional import scaled_dot_product_attention as sdpa\nfrom torch.nn.attention import bias as b\nattend = sdpa\nattend(q, k, v, ⟦is_causal=True→attn_mask=b.${CORNER}⟧) # here`],
    ['variables set before torch', `"""Doc."""\nimport os\nos.environ["A"] = "1"\nimport torch  # first\n⟦→from torch.nn.attention.bias import causal_lower_right\n⟧import numpy\ntorch.nn.functional.scaled_dot_product_attention(q, k, v, ⟦is_causal=True→attn_mask=${CORNER}⟧) # here`],
    ['two calls', `a, b = ${SDPA}(q, k, v, is_causal=True), ${SDPA}(k, q, v, is_causal=True) # here`, /more than one/],
    ['**kwargs', `${SDPA}(q, k, v, is_causal=True, **options) # here`, /unpacked/],
    ['*args', `${SDPA}(*qkv, is_causal=True) # here`, /unpacked/],
    ['a mask too', `${SDPA}(q, k, v, mask, is_causal=mask is None) # here`, /mask as well/],
    ['a computed q', `${SDPA}(drop(q), k, v, is_causal=True) # here`, /twice/],
    ['a wrapper', 'attend(q, k, v, is_causal=True) # here', /no attention call/],
    ['a shadowed module', `def f(x):\n    B, F = x\n    ${SDPA}(q, k, v, is_causal=True) # here`, /no attention call/],
    ['a module that a lambda shadows', `f = lambda F: ${SDPA}(q, k, v, is_causal=True) # here`, /no attention call/],
    ['an alias of two things', `attend = ${SDPA}\nif fast:\n    attend = other\nattend(q, k, v, is_causal=True) # here`, /no attention call/],
    ['an alias that a function sets', `attend = ${SDPA}\ndef patch():\n    global attend\n    attend = other\nattend(q, k, v, is_causal=True) # here`, /no attention call/],
    ['a name that is taken', `causal_lower_right = 1\n${SDPA}(q, k, v, is_causal=True) # here`, /something else/],
    ['half-typed code', `${SDPA}(q, k, v, = is_causal=True) # here`, /parsed/],
  ]],
  [{ kind: 'dropout-in-training' }, [
    ['a keyword', method(`${SDPA}(q, k, v, dropout_p=⟦self.p→self.p if self.training else 0.0⟧) # here`)],
    ['a condition', method(`${SDPA}(q, k, v, None, ⟦a if b else c→(a if b else c) if self.training else 0.0⟧) # here`)],
    ['an optional import', `try:\n    from flash_attn import flash_attn_func\nexcept ImportError:\n    flash_attn_func = None\n${method('flash_attn_func(q, k, v, ⟦0.1→0.1 if self.training else 0.0⟧) # here')}`],
    ['xformers', `import xformers.ops as xops\n${method('xops.memory_efficient_attention(q, k, v, p=⟦p→p if self.training else 0.0⟧) # here')}`],
    ['F.dropout', method('w = F.dropout(w, 0.1⟦→, training=self.training⟧) # here')],
    ['an argument a line', method('F.dropout( # here\n            w,\n            0.1,  # rate⟦→\n            training=self.training,⟧\n        )')],
    ['the same with no last comma', method('F.dropout( # here\n            w,\n            0.1⟦→,⟧  # rate⟦→\n            training=self.training⟧\n        )')],
    ['a base in the file', `class Base(nn.Module): pass\n${method('F.dropout(w, 0.1, ⟦True→self.training⟧) # here', 'Base')}`],
    ['a class that is no module', method('F.dropout(w, 0.1) # here', 'object'), /nn\.Module/],
    ['a function', 'def f(w):\n    return F.dropout(w, 0.1) # here', /nn\.Module/],
  ]],
  [{ kind: 'allow-math' }, [
    ['one backend', `${CHOOSING}with a(), sdpa_kernel(⟦SDPBackend.FLASH_ATTENTION→[SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]⟧):\n    with b():\n        f(x) # here`],
    ['a list', `${CHOOSING}with sdpa_kernel([SDPBackend.FLASH_ATTENTION⟦→, SDPBackend.MATH⟧,]):\n    f(x) # here`],
    ['a setting', `${CHOOSING}with sdpa_kernel(config.backends):\n    f(x) # here`, /written out/],
    ['a function that runs later', `${CHOOSING}with sdpa_kernel([]):\n    def g():\n        f(x) # here`, /not in this function/],
  ]],
  [{ kind: 'run-on-math' }, [
    ['several lines', `${CHOOSING}if a:\n    ⟦→with sdpa_kernel(SDPBackend.MATH):\n        ⟧y = f( # here\n⟦→    ⟧        x,\n⟦→    ⟧    )`],
    ['a condition', 'if f(x): # here\n    pass', /simple statement/],
    ['two statements', 'y = f(x); z = 1 # here', /simple statement/],
    ['a generator', 'ys = (f(x) for x in xs) # here', /later/],
    ['a checkpoint', 'y = checkpoint(f, x) # here', /later/],
    ['a long string', 'y = f( # here\n"""a\nb""")', /string/],
  ]],
  [{ kind: 'pad-bias', isPermuted: true }, [
    ['a parameter', `def f(b=None):\n    ${SDPA}(q, k, v, ⟦b→None if b is None else F.pad(b.contiguous(), (0, 8 - b.size(-1) % 8))[..., : b.size(-1)]⟧) # here`],
    ['a computed bias', `${SDPA}(q, k, v, self.table(gap)) # here`, /no name/],
  ]],
  [{ kind: 'invert-mask', of: 'call', isBoolean: false }, [
    ['a comparison', layer('self.a = nn.MultiheadAttention(8, 2)', 'self.a(x, x, x, ⟦ids != 0→ids == 0⟧) # here')],
    ['a triangle', layer('self.a = nn.TransformerEncoderLayer(8, 2)', 'm = torch.ones(3, 3, dtype=torch.bool).tril()\n        self.a(x, ⟦m→~m⟧) # here')],
    ['an inverse', layer('self.a = nn.MultiheadAttention(8, 2)', 'self.a(x, x, x, attn_mask=⟦~(a | b)→(a | b)⟧) # here')],
    ['a mask of unknown dtype', layer('self.a = nn.MultiheadAttention(8, 2)', 'self.a(x, x, x, attn_mask=m) # here'), /boolean/],
    ['a float mask', `${SDPA}(q, k, v, m) # here`, /boolean/],
    ['two masks', layer('self.a = nn.MultiheadAttention(8, 2)', 'self.a(x, x, x, ~a, attn_mask=~b) # here'), /more than one mask/],
  ]],
  [{ kind: 'boolean-mask', visible: 0 }, [
    ['an alias of a parameter', `def f(given):\n    m = given\n    ${SDPA}(q, k, v, ⟦m→None if m is None else m == 0⟧) # here`],
    ['a parameter in a condition', `def f(m):\n    ${SDPA}(q, k, v, g(m) if a else m) # here`, /may be None/],
    ['the function', `${SDPA}(q, k, v, ⟦1 - m→(1 - m) == 0⟧) # here`],
    ['a layer', layer('self.a = nn.TransformerEncoderLayer(8, 2)', 'm = f(x)\n        self.a(x, ⟦m→m.bool()⟧) # here')],
  ]],
  [{ kind: 'fill-with-minimum', fill: -1e4 }, [
    ['a constant', 'FILL = -10_000\ns = s.masked_fill(m, value=⟦FILL→torch.finfo(s.dtype).min⟧) # here'],
    ['an alias', 'import torch as th\ns = th.where(m, ⟦-1e4→th.finfo((s / 8).dtype).min⟧, s / 8) # here'],
    ['no torch', 'from torch import nn\n⟦→import torch\n⟧s.masked_fill_(m, ⟦-1e4→torch.finfo(s.dtype).min⟧) # here'],
    ['another value', 's = s.masked_fill(m, 0) # here', /written out/],
    ['two fills', 's = s.masked_fill(m, -1e4).masked_fill(n, -1e4) # here', /more than one/],
  ]],
  [{ kind: 'keep-masked-scores' }, [
    ['a statement', 's = f()\n⟦→s = ⟧s.masked_fill(m, -1e9) # here'],
    ['a closure', 'def f(s):\n    def hide(m):\n        s.masked_fill(m, -1e9) # here', /local/],
    ['a logged value', 'log(s.masked_fill(m, -1e9)) # here', /something else/],
  ]],
  [{ kind: 'clear-nan-from-mask' }, [
    ['a sum', 'import math\nb = c + ⟦m * -math.inf→(m * -math.inf).nan_to_num(nan=0.0, neginf=float("-inf"))⟧ # here'],
    ['a positive infinity', 'b = m * float("inf") # here', /no product/],
  ]],
  [{ kind: 'interleave-mask' }, [
    ['a repeat', 'm = ⟦m.repeat(self.h, 1, 1)→m.repeat_interleave(self.h, dim=-3)⟧ # here'],
    ['a repeat along the queries too', 'm = m.repeat(h, n, 1) # here', /does more/],
    ['a repeat that may not run', layer('self.a = nn.MultiheadAttention(8, 2)', 'if a:\n            m = m.repeat(h, 1, 1)\n        self.a(x, x, x, attn_mask=m) # here'), /no repeat/],
  ]],
  [{ kind: 'softmax-over-keys' }, [
    ['through dropout', 'w = F.softmax(s⟦→, dim=-1⟧) # here\nw = self.dropout(w)\ny = w @ v'],
    ['on the right', 'y = torch.bmm(v, s.softmax(⟦-1→-2⟧)) # here'],
    ['transposed', 'y = s.softmax(-1).mT @ v # here', /cannot be found/],
    ['returned', 'def f(s):\n    return s.softmax(1) # here', /cannot be found/],
  ]],
  [{ kind: 'use-softmax' }, [
    ['a comment between the two', 'e = s.exp() # here\np = e / e.sum(1, True)', /comment/],
    ['an epsilon', 'e = s.exp() # here\np = e / (e.sum(1, True) + 1e-6)', /just divide/],
    ['exponentials that are kept', 'e = s.exp() # here\np = e / e.sum(1, True)\ntotal += e', /something else/],
  ]],
  [{ kind: 'switch-batch-first' }, [
    ['on', layer('self.a = nn.MultiheadAttention(8, 2⟦→, batch_first=True⟧)', 'self.a(x, x, x) # here')],
    ['off', layer('self.a = nn.TransformerEncoderLayer(8, 2, batch_first=⟦True→False⟧)', 'self.a(x) # here')],
    ['a layer used twice', layer('self.a = nn.TransformerEncoderLayer(8, 2)', 'self.a(x) # here\n        self.a(x.mT)'), /elsewhere too/],
    ['a decoder', layer('self.a = nn.TransformerDecoderLayer(8, 2)', 'self.a(x, x) # here'), /another sequence/],
  ]],
  [{ kind: 'out-of-place', operation: 'sub' }, [
    ['an operator', 'def f(x):\n    x ⟦-= a - b→= x - (a - b)⟧ # here\n    return x'],
    ['a method', 'x = f()\n⟦x.sub_→x = x.sub⟧(a) # here\ng(x)'],
    ['a write for the caller', 'def f(x):\n    x -= a # here', /another tensor/],
    ['two writes for the caller', 'def f(x):\n    x.sub_(a) # here\n    x.add_(b)', /another tensor/],
    ['an item of a list', 'for x in states:\n    x -= a # here\n    g(x)', /another tensor/],
    ['an unpacked name', 'k, x = cache\nx -= a # here\ng(x)', /another tensor/],
    ['an entry of a cache', 'x = cache.get(3)\nx -= a # here\ng(x)', /another tensor/],
    ['a slice of a buffer', 'x = cache[3]\nx -= a # here\ng(x)', /another tensor/],
    ['a view', 'x = cache.view(-1)\nx -= a # here\ng(x)', /another tensor/],
    ['a tensor with two names', 'x = f()\ny = x\nx -= a # here\ng(x, y)', /another tensor/],
    ['a global', 'x = f()\ndef g():\n    x.sub_(a) # here\n    return x', /local/],
    ['an attribute', 'self.x -= a # here', /local/],
  ]],
  [{ kind: 'contiguous-gradient' }, [
    ['a docstring and a comment', 'def backward(ctx, dy: Tensor): # here\n    """Doc."""\n⟦→    dy = dy.contiguous()\n⟧    # Saved.\n    q = ctx.q'],
    ['two gradients', 'def backward(ctx, dy, dlse): # here\n    pass', /more than one/],
    ['one line', 'def backward(ctx, dy): return dy # here', /one line/],
  ]],
  [{ kind: 'contiguous-inputs', tensors: ['q', 'v'] }, [
    ['capitals', 'def forward(ctx, Q, K, V, scale=v): # here\n⟦→    Q, V = Q.contiguous(), V.contiguous()\n⟧    pass'],
    ['other names', 'def forward(ctx, a, b, c): # here\n    pass', /no parameter/],
  ]],
  [{ kind: 'nest-a-list' }, [
    ['a slice', 'x = torch.nested.as_nested_tensor(⟦x[1:]→list(x[1:])⟧) # here'],
    ['list as a variable', 'list = []\nx = torch.nested.as_nested_tensor(x) # here', /something else/],
  ]],
  [{ kind: 'slice-items' }, [
    ['a start', 'from torch import nested\ny = ⟦x.narrow(0, a, length=n)→nested.as_nested_tensor([*x.unbind()[a:][:n]])⟧ # here'],
    ['another axis', 'y = x.narrow(1, 0, 2) # here', /among the items/],
  ]],
  [{ kind: 'kernel-options', options: { BLOCK_M: 32, BACKEND: 'TRITON' } }, [
    ['a compiled alias', `${FLEX}flex = torch.compile(flex_attention)\nflex(q, k, v⟦→, kernel_options={"BLOCK_M": 32, "BACKEND": "TRITON"}⟧) # here`],
    ['shared options', `${FLEX}flex_attention(q, k, v, kernel_options=OPTIONS) # here`, /elsewhere/],
    ['a computed option', `${FLEX}flex_attention(q, k, v, kernel_options={"BLOCK_M": 2 * n}) # here`, /elsewhere/],
  ]],
  [{ kind: 'num-stages', kernel: 'kernel', stages: 2 }, [
    ['*args', 'kernel[grid](*tensors⟦→, num_stages=2⟧) # here'],
    ['an imported alias', 'from ops import kernel as k\nk[grid](q, num_stages=⟦4→2⟧) # here'],
    ['a launch inside a library', 'self.layers[0](x) # here', /no launch/],
    ['**kwargs', 'kernel[grid](q, **config) # here', /unpacked/],
  ]],
  [{ kind: 'make-causal' }, [
    ['no flag', `${SDPA}(q, k, v⟦→, is_causal=True⟧) # here`],
    ['False by position', `${SDPA}(q, k, v, None, 0.0, ⟦False→True⟧) # here`],
    ['a mask', `${SDPA}(q, k, v, m) # here`, /given a mask/],
    ['a setting', `${SDPA}(q, k, v, is_causal=self.causal) # here`, /computed/],
    ['a layer', layer('self.a = nn.MultiheadAttention(8, 2, batch_first=True)', `self.a(x, x, x⟦→, attn_mask=${later(-2)}⟧) # here`)],
    ['a layer from a zipped list', layer('self.a = nn.ModuleList(nn.MultiheadAttention(8, 2) for _ in r)', `for n, a in zip(self.n, self.a):\n            a(n(x), x, x, key_padding_mask=p⟦→, attn_mask=${later(0)}⟧) # here`)],
    ['an item of a list', layer('self.a = nn.ModuleList([nn.TransformerEncoderLayer(8, 2) for _ in r])', `self.a[0](x⟦→, src_mask=${later(0)}⟧) # here`)],
    ['a stack', layer('self.a = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, batch_first=True), 2)', `self.a(x, m⟦→, tgt_mask=${later(-2)}⟧) # here`)],
    ['a list of unlike layers', layer('self.a = nn.ModuleList([nn.MultiheadAttention(8, 2), Other()])', 'self.a[1](x, x, x) # here'), /no attention call/],
    ['a computed batch_first', layer('self.a = nn.MultiheadAttention(8, 2, batch_first=first)', 'self.a(x, x, x) # here'), /computed/],
    ['a computed input', layer('self.a = nn.TransformerEncoderLayer(8, 2)', 'self.a(f(x)) # here'), /no name/],
  ]],
  [{ kind: 'causal-diagonal' }, [
    ['tril', 'm = torch.tril(ones, diagonal=⟦1→0⟧) # here'],
    ['triu', 'm = ones.triu_(⟦2→1⟧) # here'],
    ['a window', 'm = ones.tril(⟦1→0⟧).triu(-4) # here'],
    ['a later line of the call', 'm = torch.triu(\n    ones,\n    diagonal=⟦2→1⟧, # here\n)'],
    ['a right one', 'm = ones.triu(1) # here', /no triangle/],
    ['an offset for a cache', 'm = ones.tril(past + 1) # here', /no triangle/],
  ]],
  [{ kind: 'causal-padding' }, [
    ['an earlier line', 'def f(h):\n    h = F.pad(h, (⟦k // 2, k // 2→2 * (k // 2), 0⟧))\n    h = F.silu(conv(h)) # here'],
    ['the same line', 'y = conv(F.pad(x, pad=[⟦1, 2→3, 0⟧])) # here'],
    ['uneven widths', 'y = conv(F.pad(x, (⟦a, k - a→a + (k - a), 0⟧))) # here'],
    ['two axes', 'y = conv(F.pad(x, (1, 1, 1, 1))) # here', /two widths/],
    ['a value that was replaced', 'h = F.pad(x, (1, 1))\nh = g(x)\ny = conv(h) # here', /no padding/],
    ["the layer's own padding", 'y = conv(x) # here', /no padding/],
  ]],
  [{ kind: 'transpose-not-view' }, [
    ['there and back', 'def f(x):\n    b, s, d = x.shape\n    y = x.⟦view(s, b, d)→transpose(0, 1)⟧ # here\n    other = z.view(b, s, d)\n    y = y + g(y)[0]\n    return y.⟦view(b, s, d)→transpose(0, 1)⟧'],
    ['no way back', 'y = x.⟦reshape(x.size(1), x.shape[0], -1)→transpose(0, 1)⟧ # here'],
    ['a later view', 'b, s = x.size(0), x.size(1)\ny = x.⟦view(s, b, 8)→transpose(0, 1).contiguous()⟧ # here\nz = y.view(-1, 8)'],
    ['a flat way back', 'b, s, d = x.size()\ny = x.view(s, b, d) # here\nz = y.reshape(b, -1)', /view back/],
    ['heads', 'b, s, d = x.shape\ny = x.view(b, 4, s, -1) # here', /no view that swaps/],
    ['unknown sizes', 'y = x.view(s, b, d) # here', /no view that swaps/],
  ]],
  [{ kind: 'non-reentrant-checkpoint' }, [
    ['a keyword', `${CHECKPOINT}x = checkpoint(block, *xs, use_reentrant=⟦True→False⟧) # here`],
    ['the default', 'x = torch.utils.checkpoint.checkpoint(block, x⟦→, use_reentrant=False⟧) # here'],
    ['a setting', `${CHECKPOINT}x = checkpoint(block, x, use_reentrant=c.reentrant) # here`, /computed/],
    ['a library', 'y = model(ids) # here', /no call of checkpoint/],
  ]],
  [{ kind: 'drop-detach' }, [
    ['a method', 'k = self.k(x)⟦.detach()→⟧.mT # here'],
    ['data', 'k = x @ self.w⟦.data→⟧ + self.data # here'],
    ['two', 'k, v = k.detach(), v.data # here', /more than one/],
    ['a write', 'w.data[0] = x # here', /written to/],
  ]],
  [{ kind: 'pass-attention-mask', input: 'input_ids', paddingId: 0 }, [
    ['a keyword', 'y = model(input_ids=b["ids"].to(device), labels=t⟦→, attention_mask=b["ids"].to(device) != 0⟧).loss # here'],
    ['inside a loss', 'model = Net()\nloss_fn = nn.CrossEntropyLoss()\ny = loss_fn(model(ids⟦→, attention_mask=ids != 0⟧).logits.flatten(0, 1), t) # here'],
    ['two inputs by position', 'y = self.model(src, tgt) # here', /by position/],
    ['a computed input', 'y = model(input_ids=next(batches)) # here', /no name/],
    ['**batch', 'y = self.model(**batch) # here', /unpacked/],
  ]],
  [{ kind: 'drop-attention-mask', disablesCache: false }, [
    ['the last', 'model(ids⟦, attention_mask=m→⟧) # here'],
    ['a line of its own', 'model( # here\n    ⟦attention_mask=m,\n    →⟧input_ids=ids,\n)'],
    ['**batch', 'model(**batch) # here', /no call with/],
  ]],
  [{ kind: 'drop-attention-mask', disablesCache: true }, [
    ['no use_cache', 'model(ids, ⟦attention_mask=m→use_cache=False⟧) # here'],
    ['use_cache', 'model(ids, ⟦attention_mask=m, use_cache=True→use_cache=False⟧) # here'],
  ]],
  [{ kind: 'float32-positions' }, [
    ['a dtype', 'def f(x):\n    t = torch.arange(n, dtype=⟦x.dtype→torch.float32⟧) # here\n    a = t[:, None] * w\n    return a.cos()⟦→.to(x.dtype)⟧, torch.sin(a).half(), b.cos()'],
    ['two casts', 'a = t.⟦bfloat16→float⟧() * w.to(device, ⟦torch.bfloat16→torch.float32⟧) # here'],
    ['type_as', 'c = (t.⟦type_as(x)→float()⟧ * w).cos()⟦→.type_as(x)⟧ # here'],
    ['a cast of the cosines', 'c = a.cos().half() # here', /no cast/],
    ['a device', 't = t.to(x.device) # here', /no cast/],
  ]],
];

const SAVED_AS: Record<string, (text: string) => string> = {
  plain: (text) => text,
  CRLF: (text) => text.replaceAll('\n', '\r\n'),
  tabs: (text) => text.replaceAll('    ', '\t'),
  'non-ASCII': (text) => `# größer 😀\n${text.replace('# here', '# here: 注意 😀')}`,
};

function textsOf(script: string): string[] {
  const whole = /import torch|from torch/.test(script) ? script : IMPORTS + script;
  return ['$1', '$2'].map((side) => `${whole.replace(/⟦([^→]*)→([^⟧]*)⟧/g, side)}\n`);
}

function markedLine(text: string) {
  const lines = text.split('\n');
  const at = lines.findIndex((each) => each.includes('# here'));
  return { file: '', line: at + 1, text: lines[at].trim() };
}

function fix(text: string, change: Change, isStale = false): Outcome {
  const at = markedLine(text);
  return fixIn({ text, line: at.line, isStale }, { ...change, at });
}

const resultOf = (text: string, outcome: Outcome) =>
  'declined' in outcome ? outcome : applied(text, outcome.splices);

describe.each(CHANGES)('$kind', (change, rows) => {
  test.each(rows)('%s', (...[, script, declined]) => {
    for (const [form, save] of Object.entries(SAVED_AS)) {
      const [before, after] = textsOf(script).map(save);
      expect(resultOf(before, fix(before, change)), form).toEqual(
        declined ? { declined: expect.stringMatching(declined) } : after,
      );
      if (!declined) expect(fix(after, change, true), 'a second time').toHaveProperty('declined');
    }
  });
});

test('an exp and its division become one softmax', () => {
  const text = `${IMPORTS}e = (s / 8).exp()\np = e / e.sum(1, True)\n`;
  const at = { file: '', line: 4, text: 'e = (s / 8).exp()' };
  const outcome = fixIn({ text, line: 4, isStale: false }, { kind: 'use-softmax', at });
  expect(resultOf(text, outcome)).toBe(`${IMPORTS}p = (s / 8).softmax(dim=1)\n`);
});

test('a line is followed if it moved, and left alone if it changed', () => {
  const text = `${IMPORTS}\n\nkernel[grid](q)\n`;
  const at = { file: '', line: 4, text: 'kernel[grid](q)' };
  const edit = { kind: 'num-stages', kernel: 'kernel', stages: 2, at } as const;
  expect(resultOf(text, fixIn({ text, line: 6, isStale: true }, edit))).toContain('num_stages=2');
  for (const line of [4, 99, undefined])
    expect(fixIn({ text, line, isStale: true }, edit)).toEqual({
      declined: 'the line has changed since the run',
    });
});

test('an edit that could undo a fix waits for a new run', () => {
  const change = { kind: 'invert-mask', of: 'call', isBoolean: true } as const;
  const text = `${IMPORTS}m = ~f()\n${SDPA}(q, k, v, m) # here\n`;
  expect(NEED_UNCHANGED_CODE).toContain(change.kind);
  expect(fix(text, change)).toHaveProperty('splices');
  expect(fix(text, change, true)).toEqual({ declined: expect.stringMatching(/undo a fix/) });
});

test.each<Row>([
  ['a plain line', 'f(x)⟦→  # attnscope: ignore[masked-row]⟧  '],
  ['a comment', 'f(  # noqa \\⟦→  # attnscope: ignore[masked-row]⟧\n    x)'],
  ['a list', 'f(x)  # attnscope: ignore[⟦axis-order→axis-order, masked-row⟧] why'],
  ['a # in a string', 'f("#")⟦→  # attnscope: ignore[masked-row]⟧'],
  ['a backslash', 'y = f(x) + \\\n    1', /cannot take/],
  ['a long string', 'f("""a\nb""")', /cannot take/],
  ['one that is there', 'f(x)  # attnscope: ignore[masked-row]', /already/],
])('ignoring, with %s', (...[, script, declined]) => {
  for (const save of [SAVED_AS.plain, SAVED_AS.CRLF]) {
    const [text, after] = textsOf(script).map(save);
    expect(resultOf(text, ignoreIn({ text, line: 4, isStale: false }, 'masked-row'))).toEqual(
      declined ? { declined: expect.stringMatching(declined) } : after,
    );
  }
});
