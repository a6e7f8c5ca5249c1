import type { ComponentChildren, JSX } from 'preact';
import { useErrorBoundary } from 'preact/hooks';
import { messageOf } from '../extension/model/format';
import { Button } from './controls';
import { isInEditor } from './host';

type Props = { failure?: string; retry: () => void };

/** Says why a picture could not be loaded. An HTML report has no engine, so it offers no retry. */
export function Failure({ failure, retry }: Props): JSX.Element | null {
  if (failure === undefined) return null;
  return (
    <div class={`card ${isInEditor ? 'warning' : 'note'}`} role="alert">
      <p>{failure}</p>
      {isInEditor && (
        <div class="buttons">
          <Button title="Ask the engine once more" onClick={retry}>
            Try again
          </Button>
        </div>
      )}
    </div>
  );
}

/** Catches a view's exception, so that the verdict and the other tabs still show. */
export function Guard({ children }: { children: ComponentChildren }): JSX.Element {
  const [error, retry] = useErrorBoundary() as [unknown, () => void];
  if (error === undefined) return <>{children}</>;
  return <Failure failure={`This view could not be drawn: ${messageOf(error)}.`} retry={retry} />;
}
