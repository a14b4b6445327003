import BPVerify.SumProduct.Defs

/-! # Sums over assignments -/

namespace BPVerify

variable {K : Type} [OrderedField K] {V : Nat} {states : Fin V → Nat} {l : List (Fin V)}
  {x y : Assignment V} {u v : Fin V}

/-- `g` reads only the variables that satisfy `P`. -/
def DependsOn {α : Type} (g : Assignment V → α) (P : Fin V → Prop) : Prop :=
  ∀ x y, (∀ u, P u → x u = y u) → g x = g y

theorem Assignment.set_comm (x : Assignment V) (ne : u ≠ v) (s t : Nat) :
    (x.set u s).set v t = (x.set v t).set u s := by
  funext w
  grind [Assignment.set]

theorem Assignment.set_set (x : Assignment V) (s t : Nat) : (x.set v s).set v t = x.set v t := by
  funext w
  grind [Assignment.set]

theorem mem_assignments :
    y ∈ assignments states l x ↔ (∀ u ∈ l, y u < states u) ∧ ∀ u, u ∉ l → y u = x u := by
  induction l generalizing x with
  | nil => simp [assignments, funext_iff]
  | cons v rest ih =>
    simp only [assignments, List.mem_flatMap, List.mem_range, ih, Assignment.set]
    exact ⟨by clear ih; grind, fun h => ⟨y v, by clear ih; grind⟩⟩

theorem nodup_assignments (distinct : l.Nodup) : (assignments states l x).Nodup := by
  induction l generalizing x with
  | nil => simp [assignments]
  | cons v rest ih =>
    obtain ⟨fresh, later⟩ := List.nodup_cons.mp distinct
    refine List.pairwise_flatMap.mpr ⟨fun _ _ => ih later, List.nodup_range.imp ?_⟩
    rintro s t ne y first _ second rfl
    have := (mem_assignments.mp first).2 v fresh
    have := (mem_assignments.mp second).2 v fresh
    simp_all [Assignment.set]

theorem length_assignments (k : Nat) : (assignments (fun _ => k) l x).length = k ^ l.length := by
  induction l generalizing x with
  | nil => rfl
  | cons v rest ih => simp [assignments, ih, List.map_const', Nat.pow_succ, Nat.mul_comm]

theorem sum_assignments_cons (g : Assignment V → K) :
    sum (assignments states (v :: l) x) g =
      ∑ s ∈ (List.range (states v)), sum (assignments states l (x.set v s)) g := sum_flatMap _ _

@[simp] theorem sum_assignments_nil (g : Assignment V → K) :
    sum (assignments states [] x) g = g x := add_zero _

theorem sum_range_ite {k s : Nat} (lt : s < k) (f : Nat → K) :
    (∑ t ∈ (List.range k), if s = t then f t else 0) = f s := by
  rw [sum_eq_single List.nodup_range (List.mem_range.mpr lt) (by grind), if_pos rfl]

/-- Summing by the state of `v`, and then over its states, sums everything. -/
theorem sum_by_state {xs : List (Assignment V)} {k : Nat} (valid : ∀ x ∈ xs, x v < k)
    (g : Assignment V → K) :
    (∑ s ∈ (List.range k), ∑ x ∈ xs, if x v = s then g x else 0) = sum xs g := by
  rw [sum_comm]
  exact sum_congr fun x mem => sum_range_ite (valid x mem) _

/-- A sum over some variables no longer depends on them. -/
theorem DependsOn.sum_out {g : Assignment V → K} {P : Fin V → Prop}
    (h : DependsOn g fun u => u ∈ l ∨ P u) :
    DependsOn (fun x => sum (assignments states l x) g) P := by
  induction l generalizing P with
  | nil => exact fun x y agree => by simpa using h x y (by simpa using agree)
  | cons v rest ih =>
    intro x y agree
    simp only [sum_assignments_cons]
    refine sum_congr fun s _ => ih (P := fun u => u = v ∨ P u) ?_ _ _ ?_
    · exact fun x y agree => h x y (by clear ih h; grind)
    · clear ih h
      grind [Assignment.set]

/-- Keeping the assignments with `v` in state `s` is the same as fixing it there. -/
theorem sum_assignments_pinned (distinct : l.Nodup) (mem : v ∈ l) {s : Nat} (lt : s < states v)
    (g : Assignment V → K) :
    (∑ y ∈ (assignments states l x), if y v = s then g y else 0) =
      sum (assignments states (l.erase v) (x.set v s)) g := by
  induction l generalizing x with
  | nil => simp at mem
  | cons u rest ih =>
    obtain ⟨fresh, later⟩ := List.nodup_cons.mp distinct
    by_cases same : u = v
    · subst same
      have fixed {t : Nat} {y} (h : y ∈ assignments states rest (x.set u t)) : y u = t := by
        simpa [Assignment.set] using (mem_assignments.mp h).2 u fresh
      rw [List.erase_cons_head, sum_assignments_cons,
        sum_eq_single List.nodup_range (List.mem_range.mpr lt)
          fun t _ ne => sum_eq_zero fun y h => if_neg (fixed h ▸ ne)]
      exact sum_congr fun y h => if_pos (fixed h)
    · rw [List.erase_cons_tail (by simpa using same), sum_assignments_cons, sum_assignments_cons]
      refine sum_congr fun t _ => ?_
      rw [ih later (by simpa [Ne.symm same] using mem), x.set_comm same]

theorem sum_assignments_set (fresh : v ∉ l) (s : Nat) (g : Assignment V → K) :
    ∑ y ∈ (assignments states l x), g (y.set v s) = sum (assignments states l (x.set v s)) g := by
  induction l generalizing x with
  | nil => simp
  | cons u rest ih =>
    simp only [List.mem_cons, not_or] at fresh
    simp only [sum_assignments_cons, ih fresh.2, x.set_comm fresh.1]

/-- Summing again over a variable that is already summed multiplies by its number of states. -/
private theorem sum_assignments_twice (distinct : l.Nodup) (mem : v ∈ l) (g : Assignment V → K) :
    (∑ y ∈ (assignments states l x), ∑ s ∈ (List.range (states v)), g (y.set v s)) =
      states v * sum (assignments states l x) g := by
  induction l generalizing x with
  | nil => simp at mem
  | cons u rest ih =>
    obtain ⟨fresh, later⟩ := List.nodup_cons.mp distinct
    rw [sum_assignments_cons, sum_assignments_cons]
    rcases List.mem_cons.mp mem with rfl | mem
    · simp only [sum_comm (l := assignments states rest _), sum_assignments_set fresh,
        Assignment.set_set, sum_const, List.length_range]
    · simp only [ih later mem, ← mul_sum]

/-- Inside a sum over all variables, an inner sum over some that `g` ignores can be dropped, at
the cost of a constant factor. -/
theorem sum_mul_sum_assignments {g : Assignment V → K} (ignores : DependsOn g (· ∉ l))
    (h : Assignment V → K) :
    ∑ y ∈ (assignments states (List.finRange V) x), g y * sum (assignments states l y) h =
      (∏ v ∈ l, (states v : K)) * ∑ y ∈ (assignments states (List.finRange V) x), g y * h y := by
  induction l with
  | nil => simp
  | cons v rest ih =>
    have unchanged (y : Assignment V) (s : Nat) : g (y.set v s) = g y :=
      ignores _ _ (by clear ih ignores; grind [Assignment.set])
    rw [prod_cons, mul_assoc, ← ih fun x y agree => ignores x y (by clear ih ignores; grind),
      ← sum_assignments_twice (nodup_finRange V) (List.mem_finRange v)]
    simp only [unchanged, sum_assignments_cons, ← mul_sum]

/-- A sum of products of one term per variable is a product of sums. -/
theorem sum_assignments_prod (distinct : l.Nodup) (f : Fin V → Nat → K) :
    (∑ y ∈ (assignments states l x), ∏ v ∈ l, f v (y v)) =
      ∏ v ∈ l, ∑ s ∈ (List.range (states v)), f v s := by
  induction l generalizing x with
  | nil => simp
  | cons v rest ih =>
    obtain ⟨fresh, later⟩ := List.nodup_cons.mp distinct
    rw [sum_assignments_cons, prod_cons, sum_mul]
    refine sum_congr fun s _ => ?_
    rw [← ih (x := x.set v s) later, mul_sum]
    exact sum_congr fun y h => by simp [(mem_assignments.mp h).2 v fresh, Assignment.set]

end BPVerify
