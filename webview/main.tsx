import { render } from 'preact';
import { App } from './app';
import { ComparisonPage } from './comparison/comparison-page';
import { ExplanationPage } from './explanation/explanation-page';
import { listen, send } from './host';
import { forgetKept } from './kept';
import './main.css';
import { TensorPage } from './tensor/tensor-page';
import { Planner } from './tiles/planner';

const root = document.body.appendChild(document.createElement('main'));
let shown = 0;
listen((message) => {
  if (['diagnosis', 'explanation', 'tiles', 'comparison', 'tensor'].includes(message.type))
    forgetKept();
  // A new key starts the selection afresh, on the new diagnosis's worst head.
  if (message.type === 'diagnosis') render(<App key={shown++} {...message} />, root);
  if (message.type === 'explanation') render(<ExplanationPage key={shown++} {...message} />, root);
  if (message.type === 'tensor') render(<TensorPage key={shown++} {...message} />, root);
  if (message.type === 'tiles') render(<Planner key={shown++} {...message} />, root);
  if (message.type === 'comparison') render(<ComparisonPage key={shown++} {...message} />, root);
});
send({ type: 'ready' });
