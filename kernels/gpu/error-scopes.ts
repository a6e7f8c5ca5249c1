type Errors = [invalid: GPUError | null, noMemory: GPUError | null];

/** Catches a batch's errors. WebGPU skips invalid work silently, which would read back as zeros. */
export class ErrorScopes {
  private answers: Promise<Errors>[] = [];

  constructor(private readonly device: GPUDevice) {}

  open(): void {
    this.device.pushErrorScope('out-of-memory');
    this.device.pushErrorScope('validation');
  }

  /** Asks for the errors so far. Asked beside a read-back, the answer takes no wait of its own. */
  ask(): void {
    const answer = this.pop();
    // `close` throws its failure.
    answer.catch(() => undefined);
    this.answers.push(answer);
    this.open();
  }

  /** The first errors of those that were asked for. */
  async close(): Promise<Record<'invalid' | 'noMemory', GPUError | undefined>> {
    this.pop().catch(() => undefined);
    const errors = await Promise.all(this.answers.splice(0));
    const first = (kind: 0 | 1): GPUError | undefined =>
      errors.find((each) => each[kind])?.[kind] ?? undefined;
    return { invalid: first(0), noMemory: first(1) };
  }

  private pop(): Promise<Errors> {
    return Promise.all([this.device.popErrorScope(), this.device.popErrorScope()]);
  }
}
