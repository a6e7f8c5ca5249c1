import { useEffect, useRef, useState } from 'preact/hooks';
import type { Pictures } from '../extension/protocol/pictures';
import { useMessages } from './hooks';
import { send } from './host';

export interface Answer<P extends keyof Pictures> {
  /** What `picture` or `failure` answers, which is an earlier request while `isLoading`. */
  request?: Pictures[P]['request'];
  picture?: Pictures[P]['picture'];
  failure?: string;
  isLoading: boolean;
  retry: () => void;
}

let lastId = 0;

/**
 * Asks the engine for one picture at a time, and then for the newest that is wanted, so that a
 * drag cannot queue up work. The last picture stays meanwhile, so that the page does not jump.
 */
export function usePicture<P extends keyof Pictures>(
  kind: P,
  request: Pictures[P]['request'] | undefined,
): Answer<P> {
  const [answer, setAnswer] = useState<Omit<Answer<P>, 'isLoading' | 'retry'>>({});
  const asked = useRef<{ id: number; request: Pictures[P]['request'] }>();
  const key = JSON.stringify(request);
  const isLoading = request !== undefined && key !== JSON.stringify(answer.request);
  useMessages((message) => {
    const question = asked.current;
    if (!('id' in message) || message.id !== question?.id) return;
    asked.current = undefined;
    const outcome =
      message.type === 'picture' ? { picture: message.picture } : { failure: message.message };
    setAnswer({ request: question.request, ...outcome });
  });
  useEffect(() => {
    if (!isLoading || asked.current) return;
    asked.current = { id: ++lastId, request };
    send({ type: 'get-picture', kind, ...asked.current });
  }, [key, answer]);
  const retry = (): void => {
    setAnswer({});
  };
  return { ...answer, isLoading, retry };
}
