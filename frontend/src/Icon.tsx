const paths = {
  send: "M8 13V3.5M3.75 7.5 8 3.25l4.25 4.25",
  stop: "M5 5h6v6H5z",
  compose: "M7.5 2.75H4.25a2 2 0 0 0-2 2v7a2 2 0 0 0 2 2h7a2 2 0 0 0 2-2V8.5M7 9l6.75-6.75",
  chevrons: "M5.25 6.25 8 3.5l2.75 2.75M5.25 9.75 8 12.5l2.75-2.75",
};

export function Icon({ name }: { name: keyof typeof paths }) {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={paths[name]} />
    </svg>
  );
}
