import { python } from './runs';

const DESCRIBE = `
import json, torch
own = torch.cuda.get_device_properties(0)
print(json.dumps({
    "name": own.name,
    "capability": 10 * own.major + own.minor,
    "torch": str(torch.__version__),
    "cudnn": torch.backends.cudnn.version(),
    "limits": {
        "sharedPerBlock": own.shared_memory_per_block_optin,
        "sharedPerSm": own.shared_memory_per_multiprocessor,
        "registersPerSm": own.regs_per_multiprocessor,
        "warpsPerSm": own.max_threads_per_multi_processor // own.warp_size,
    },
}))`;

/** The GPU, as PyTorch sees it. */
export const DEVICE: {
  name: string;
  capability: number;
  torch: string;
  limits: Record<string, number>;
} = JSON.parse(await python(['-c', DESCRIBE]));
