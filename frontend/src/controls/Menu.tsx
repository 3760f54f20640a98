import { Check } from "lucide-preact";
import type { ButtonHTMLAttributes } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { moveFocus } from "../keys";

export interface MenuItem {
  label: string;
  detail?: string;
  /** Defined for one of a set of alternatives. */
  checked?: boolean;
  disabled?: boolean;
  /** Draws a line above it. */
  apart?: boolean;
  run: () => void;
}

const margin = 6;

/** A button that opens a menu. */
export function Menu({ items, ...button }: { items: MenuItem[] } & ButtonHTMLAttributes) {
  const [open, setOpen] = useState(false);
  const opener = useRef<HTMLButtonElement>(null);
  const menu = useRef<HTMLDivElement>(null);
  const enabled = () => [...(menu.current?.querySelectorAll<HTMLElement>("button:enabled") ?? [])];

  useLayoutEffect(() => {
    if (!menu.current || !opener.current) return;
    const from = opener.current.getBoundingClientRect();
    const { offsetWidth, offsetHeight, style } = menu.current;
    style.left = `${Math.max(margin, Math.min(from.left, innerWidth - offsetWidth - margin))}px`;
    style.top = `${Math.max(margin, Math.min(from.bottom + 3, innerHeight - offsetHeight - margin))}px`;
    enabled()[0]?.focus();
  }, [open]);

  function close() {
    setOpen(false);
    opener.current?.focus();
  }

  function onKeyDown(event: KeyboardEvent) {
    event.stopPropagation();
    moveFocus(event, enabled());
    if (event.key === "Escape" || event.key === "Tab") close();
  }

  return (
    <>
      <button
        type="button"
        ref={opener}
        aria-haspopup="menu"
        aria-expanded={open}
        onClick={() => setOpen(true)}
        {...button}
      />
      {open && (
        <div class="menu-cover" onClick={close}>
          <div class="menu" role="menu" aria-label={button["aria-label"]} ref={menu} onKeyDown={onKeyDown}>
            {items.map((item) => (
              <button
                type="button"
                key={item.label}
                role={item.checked === undefined ? "menuitem" : "menuitemradio"}
                aria-checked={item.checked}
                class={item.apart ? "apart" : undefined}
                disabled={item.disabled}
                tabIndex={-1}
                onPointerMove={(event) => event.currentTarget.focus()}
                onClick={(event) => {
                  event.stopPropagation();
                  close();
                  item.run();
                }}
              >
                {item.checked && <Check aria-hidden />}
                <span>{item.label}</span>
                {item.detail && <small>{item.detail}</small>}
              </button>
            ))}
          </div>
        </div>
      )}
    </>
  );
}
